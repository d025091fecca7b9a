import unittest

from greeting import format_greeting


class GreetingTest(unittest.TestCase):
    def test_includes_the_name(self) -> None:
        self.assertEqual(format_greeting("Ada"), "Hello, Ada")
