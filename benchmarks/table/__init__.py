"""The table of `make bench`. `rows` declares it, `runner` measures it and `page` writes it."""
