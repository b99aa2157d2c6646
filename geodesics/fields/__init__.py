"""Networks that model the gradient of a function (Saremi), and flows that follow one."""

from geodesics.fields._denoising import GaussianMixture, denoise, denoising_loss, fit_denoiser
from geodesics.fields._flow import GradientFlow, lyapunov
from geodesics.fields._networks import ExplicitField, ImplicitField, TiedField
from geodesics.fields._symmetry import admissible_readouts, asymmetry, parallelism

__all__ = [
    "ExplicitField",
    "GaussianMixture",
    "GradientFlow",
    "ImplicitField",
    "TiedField",
    "admissible_readouts",
    "asymmetry",
    "denoise",
    "denoising_loss",
    "fit_denoiser",
    "lyapunov",
    "parallelism",
]
