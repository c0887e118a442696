"""English text normalisation. `rules` lists the readers, and `tables.txt` holds their words."""
