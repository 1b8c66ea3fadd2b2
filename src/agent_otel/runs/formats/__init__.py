"""One module or folder for each format that is read. `registry` lists them."""
