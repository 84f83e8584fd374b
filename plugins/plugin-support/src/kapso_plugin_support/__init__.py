"""What Kapso's plugins share. Import the submodule that you need; none loads anything heavy.

It comes with kapso-kernel 0.2 and later, so a plugin requires that. Naming this distribution
would send the installer to a package index, where it is not.
"""
