"""The domains that ship with the product. `registry` lists them."""
