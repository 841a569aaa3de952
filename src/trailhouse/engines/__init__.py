"""One package for each database engine. `registry` lists them, and `base` defines their interfaces."""
