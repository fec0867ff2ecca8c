"""Whatever users bring, as a Tensor. `arrays` opens arrays, and `events` stores event logs in these stages:

1. Find and cut the inputs: paths, inputs, pieces.
2. Read a piece as batches of cells: text, then tables, delimited or tns, with columns.
3. Make times, numbers and labels of the cells: times (spelling, dates, epochs), numbers, labels.
4. Stage the rows, and settle what only all of them show: scan, runs, faults, reading, survey, steps.
5. Number the labels, and sort the rows into segments: write, numbering, rare, coding, shuffle.

Tasks pass their results on through `staging`, and `options` says what the user asked for.
"""
