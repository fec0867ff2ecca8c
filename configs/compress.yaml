# A hyperspectral image of 145 x 145 pixels in 200 bands, which comes with tensorly, compressed to an error.
# `tensorthaw plan` says what ratio to expect. `tt.open_tensor("out/compress")` reads the model as the image.
version: 1
output: ../out/compress
seed: 0
params: {error: 0.03}   # |data - model| / |data|
inputs:
  pines:
    tensor: package://tensorly/datasets/data/Indian_pines_corrected.npy
steps:
  model:  {use: tucker, of: pines, target_error: "${params.error}"}
  report: {use: report, of: model, title: Indian Pines}
