# The patterns of Pacific sea temperatures in the winters of 1963 to 2012, which come with the eofs package.
# The first is El Nino. For monthly or daily data, the seasonal cycle is found and removed as well.
version: 1
output: ../out/sea-temperatures
seed: 0
params: {max_rank: 6}
inputs:
  sst:
    tensor: package://eofs/examples/example_data/sst_ndjfm_anom.nc
    variable: sst
    sel: {latitude: {min: -20, max: 60}, time: {min: 1965}}
    detrend: true    # or warming would be a pattern
    weights: area
steps:
  levels: {use: granularity, of: sst}
  model:  {use: cp, of: levels, max_rank: "${params.max_rank}"}
  report: {use: report, of: model, title: Pacific winters}
