"""The last import of the process that local workers are forked from."""

import gc

gc.freeze()  # or each worker's collector would write to the imported objects, and so copy their pages
