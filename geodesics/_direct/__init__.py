"""The direct method: minimise J over piecewise polynomial weights.

Throughout, time is t = D·p and the weights are U = W/D, so that dA/dt = U σ(A) − A.
"""
