import itertools
import math
import random
import unittest

from neighbours import close_pairs


class ClosePairs(unittest.TestCase):
    def test_it_agrees_with_trying_every_pair(self):
        generator = random.Random(2)
        for radius in (0.001, 0.02, 0.1, 0.35, 2):
            points = [(generator.random(), generator.random()) for _ in range(60)]
            distances = itertools.starmap(math.dist, itertools.combinations(points, 2))
            self.assertEqual(close_pairs(points, radius), sum(d <= radius for d in distances))

    def test_a_pair_at_exactly_the_radius_counts(self):
        self.assertEqual(close_pairs([(0.25, 1.0), (0.5, 1.0)], 0.25), 1)

    def test_points_in_one_place_all_pair_up(self):
        self.assertEqual(close_pairs([(0.5, 0.5)] * 4, 0), 6)

    def test_no_points_make_no_pairs(self):
        self.assertEqual(close_pairs([], 1), 0)
