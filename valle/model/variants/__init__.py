"""Other architectures, each a module. `assembling` and `arranging` choose among them."""
