"""`kapso apply` on the campaign in `campaign/`, in this process."""

import json

from click.testing import CliRunner

from kapso.__main__ import main


def apply(*arguments, status=0):
    done = CliRunner().invoke(main, ["apply", "campaign", *arguments], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def applied(*arguments):
    return json.loads(apply(*arguments, "--json").stdout)
