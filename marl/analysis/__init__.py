"""What can be said exactly about a linear plant, given its model. No learner uses any of it.

A policy is one gain (m, p) and one bias (m,) per agent, with u = gain · y + bias. Costs are
long-run means per step, and take no account of input limits.
"""

from marl.analysis.centralised import centralised_bound
from marl.analysis.decentralised import Optimum, best_decentralised
from marl.analysis.exact import cost, gradient, stability_margin

__all__ = [
    "Optimum",
    "best_decentralised",
    "centralised_bound",
    "cost",
    "gradient",
    "stability_margin",
]
