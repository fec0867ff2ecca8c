"""Whatever users bring, as a Tensor. `arrays` opens arrays, and `events` stores event logs in these stages:

1. `paths` and `lake` find the files, and `history` decides which of their bytes are new to the store.
2. `readers` turn a piece of a file into batches of cells.
3. `parsing` makes times, numbers and labels of the cells.
4. `staging` runs those two over all pieces, saves the rows, and settles what only all of them show.
5. `build` numbers the labels, and sorts the rows into segments.

`options` says what the user asked for, and `guessing` proposes options for a log that has none.
"""
