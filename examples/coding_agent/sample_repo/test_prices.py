import unittest

from prices import discounted


class Discounts(unittest.TestCase):
    def test_ten_percent_off(self):
        self.assertEqual(discounted(200, 10), 180)
