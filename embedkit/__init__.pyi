from . import metrics as metrics
from . import plot as plot
from .affinity import Affinities as Affinities
from .monitor import Monitor as Monitor
from .novelty.explain import explain as explain
from .optimize import Phase as Phase
from .strategies.dynamic import DynamicTSNE as DynamicTSNE
from .strategies.frozen import BatchPlacement as BatchPlacement
from .strategies.frozen import FrozenMap as FrozenMap
from .strategies.frozen import Placement as Placement
from .strategies.loading import load as load
from .strategies.parametric import ParametricTSNE as ParametricTSNE
from .strategies.refits import Refits as Refits
from .strategies.standard import TSNE as TSNE

__version__: str
