"""From a `Network` to an image: operations, their places in memory, their tiles and the order of loads."""
