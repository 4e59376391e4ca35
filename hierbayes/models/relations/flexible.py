"""A population of true x that takes whatever shape the data have."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.affine import Standardised
from hierbayes.distributions.gaussians import total
from hierbayes.distributions.true_x import Population
from hierbayes.models.drafts import Draft
from hierbayes.models.parts import Scope
from hierbayes.models.priors import Parameter
from hierbayes.models.relations.populations import GaussianX
from hierbayes.models.relations.table import Layout, Table


@dataclass(frozen=True)
class Flexible(GaussianX):
    """A mixture of Gaussians at fixed quantiles of the data, shifted and stretched as one.

    Only their weights are free, so there are no labels to switch and no spare components to
    wander. With several predictors the shape is free along one direction, and Gaussian across it.

    Attributes
    ----------
    along
        The column whose trend with the predictors sets that direction.
    """

    along: int = 0
    components: int = 7

    @classmethod
    def suited_to(cls, table: Table, along: int) -> Flexible:
        """More rows can show finer structure, and are misled by less."""
        return cls(along, 5 + 2 * int(np.digitize(table.rows, [100, 2000, 20_000])))

    def parameters(self, draft: Draft, table: Table) -> dict[str, Parameter]:
        from scipy.special import ndtr

        scores, direction = self._projection(draft, table)
        reach = 1.3 + 0.13 * self.components
        levels = ndtr(np.linspace(-reach, reach, self.components))
        centres = np.quantile(scores, levels) + 1e-3 * np.linspace(-reach, reach, len(levels))
        widths = 0.75 * np.gradient(centres).clip(0.02)
        # The outermost components must reach the most extreme rows.
        widths[[0, -1]] = np.maximum(
            widths[[0, -1]], abs(centres[[0, -1]] - [min(scores), max(scores)]) / 3
        )
        masses = np.diff(
            ndtr([-np.inf, *np.linspace(-reach, reach, 2 * len(levels) - 1)[1::2], np.inf])
        )
        # Far tails are left out of the shape's own mean and variance, which they would swamp.
        centres -= np.median(centres)
        bulk = np.ptp(np.interp([0.16, 0.84], levels, centres)) / 2
        centres, widths = centres / bulk, widths / bulk
        draft.coords["component"] = list(range(self.components))
        parts = {"centres": centres, "widths": widths, "logits": np.log(masses)}
        for name, values in parts.items():
            draft.hold(f"shape_{name}", values, "component", is_sized=True)
        draft.hold("shape_direction", direction)

        def logits(name: str, **shape: object) -> Variable:
            return pm.Normal(name, draft["shape_logits"], 1.0, transform=Standardised(), **shape)

        found = super().parameters(draft, table)
        if "group" not in draft.coords:
            found["x_mean"] = self._anchor(draft, table)
        return found | {"x_logits": Parameter(logits, ("component",))}

    def _anchor(self, draft: Draft, table: Table) -> Parameter:
        """Keep the components near the data. Wholly behind a cut, they would all look alike."""
        layout = table.layout
        low, middle, high = np.quantile(
            [table.values[j] for j in layout.modelled], [0.16, 0.5, 0.84], axis=1
        )
        spread = np.ravel(draft.held("x_spread"))[list(layout.modelled)]
        draft.hold("shape_middle", layout.stack((low + middle + high) / 3), *layout.noisy)
        draft.hold(
            "shape_reach", layout.stack(np.maximum((high - low) / 5, spread / 20)), *layout.noisy
        )

        def mean(name: str, **shape: object) -> Variable:
            prior = draft["shape_middle"], draft["shape_reach"]
            return pm.Normal(name, *prior, transform=Standardised(), **shape)

        return Parameter(mean, layout.noisy)

    def _projection(self, draft: Draft, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's standardised place along the direction, and the direction."""
        layout, group = table.layout, draft.held("group_index")
        group = np.zeros(table.rows, int) if group is None else group
        within = [v - (np.bincount(group, v) / np.bincount(group))[group] for v in table.values]
        offsets = np.column_stack([v / (v.std() or 1) for v in within])
        x, exact = offsets[:, layout.modelled], offsets[:, layout.exact]
        x = x - exact @ np.linalg.lstsq(exact, x)[0] if layout.exact else x
        root = np.linalg.cholesky(x.T @ x / len(x) + 1e-9 * np.eye(x.shape[1]))
        white = np.linalg.solve(root, x.T).T
        direction = white.T @ offsets[:, self.along] if x.shape[1] > 1 else np.ones(1)
        direction = (
            direction / np.linalg.norm(direction) if direction.any() else np.eye(len(root))[0]
        )
        known = ~np.any([table.columns[j].missing for j in layout.modelled], axis=0)
        return (white @ direction)[known if known.any() else ...], direction

    def population(self, scope: Scope, layout: Layout) -> Population:
        _, means, root = super().population(scope, layout)
        log_weight = scope["x_logits"] - pt.logsumexp(scope["x_logits"])
        centres, widths = scope["shape_centres"], scope["shape_widths"]
        # With its mean and variance taken out, the shape does not trade against x_mean and x_sd.
        weight = pt.exp(log_weight)
        near, narrow = pt.clip(centres, -3, 3), pt.minimum(widths, 1)
        middle = (weight * near).sum()
        size = pt.sqrt((weight * ((near - middle) ** 2 + narrow**2)).sum())
        centres, widths = (centres - middle) / size, widths / size
        centres, widths, log_weight = (v[:, None, None] for v in (centres, widths, log_weight))
        if len(means) == 1:
            return Population(
                log_weight, (means[0] + root[0][0] * centres,), ((root[0][0] * widths,),)
            )
        direction = [scope["shape_direction"][k] for k in range(len(means))]
        reaches = [total(a * b for a, b in zip(row, direction, strict=False)) for row in root]
        rows = tuple(
            tuple(
                total([reach * d * (widths - 1), *row[k : k + 1]]) for k, d in enumerate(direction)
            )
            for row, reach in zip(root, reaches, strict=True)
        )
        means = tuple(mean + reach * centres for mean, reach in zip(means, reaches, strict=True))
        return Population(log_weight, means, rows)
