"""A picture of a CP model's components, with TLViz and matplotlib."""

import matplotlib.pyplot as plt
from tlviz.visualisation import components_plot


def draw(model, out):
    figure, _ = components_plot(model)
    figure.savefig(out, format="png")
    plt.close(figure)
