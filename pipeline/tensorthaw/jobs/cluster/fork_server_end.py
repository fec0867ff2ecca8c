"""The last module that the fork server imports.

What it has loaded is never garbage. Workers would search it for some, and so would the server as it exits.
"""

import gc

gc.freeze()
