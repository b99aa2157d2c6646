"""J on a mesh: passes, schemes, curvature, error estimates and transfer between meshes.

Throughout, time is t = D·p and the weights are U = W/D, so that dA/dt = U σ(A) − A.
"""
