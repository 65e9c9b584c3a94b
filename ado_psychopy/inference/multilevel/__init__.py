"""The multilevel model, of which every estimate that combines sessions is a query.

    parameters[session] = design[session] @ coefficients + sum of the session's random effects

`terms` defines the fixed and random effects. Each session's likelihood enters as a Gaussian factor.
`nested` solves the model in time linear in the session count, and `dense` solves it for one
participant's sessions, with correlated effects and replaceable factors.
"""
