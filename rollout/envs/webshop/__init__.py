"""WebShop: find and buy a product that fits an instruction."""
