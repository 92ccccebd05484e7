"""The perceptron: telling two species of iris apart."""

from pathlib import Path

import glmkit as gk

flowers = gk.datasets.load("iris").query("species != 'virginica'")
fit = gk.perceptron("species ~ sepal_length + petal_width", flowers)
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Iris setosa or versicolor?",
    labels={"sepal_length": "Sepal length (cm)", "petal_width": "Petal width (cm)"},
)
