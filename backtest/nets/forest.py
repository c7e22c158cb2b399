"""Boosted trees as a torch module, so that they run on any device and export with the network before them."""

import json
import math

import torch
from torch import Tensor, nn


class Forest(nn.Module):
    feature: Tensor
    threshold: Tensor
    children_of: Tensor
    roots: Tensor

    def __init__(self, model: bytes) -> None:
        """`model` is XGBoost's JSON, with one output and no missing or categorical values."""
        super().__init__()
        learner = json.loads(model)["learner"]
        base = float(learner["learner_model_param"]["base_score"].strip("[]"))
        self.base = math.log(base / (1 - base)) if learner["objective"]["name"] == "binary:logistic" else base
        features: list[int] = []
        thresholds, children, roots, self.depth = [], [], [], 0
        for tree in learner["gradient_booster"]["model"]["trees"]:
            root, depths = len(features), {0: 0}
            for node, pair in enumerate(zip(tree["left_children"], tree["right_children"], strict=True)):
                children += [
                    root + (node if child < 0 else child) for child in pair
                ]  # a leaf leads to itself
                depths |= {child: depths[node] + 1 for child in pair if child >= 0}
            features += tree["split_indices"]
            thresholds += tree["split_conditions"]  # for a leaf, its value
            roots.append(root)
            self.depth = max(self.depth, *depths.values())
        for name, values in (
            ("feature", features),
            ("threshold", thresholds),
            ("children_of", children),
            ("roots", roots),
        ):
            self.register_buffer(name, torch.tensor(values), persistent=False)
        leaves = self.children_of[::2] == torch.arange(len(features))
        self.usual_leaf = float(self.threshold[leaves].abs().median())

    def forward(self, x: Tensor) -> Tensor:  # [batch, features] -> [batch], the margin
        nodes = self.roots.expand(len(x), -1)
        for _ in range(self.depth):
            nodes = self.children_of[
                2 * nodes + (x.gather(1, self.feature[nodes]) >= self.threshold[nodes]).long()
            ]
        return self.threshold[nodes].sum(1) + self.base
