from .api import open_result as open_result
from .api import track as track
from .api import track_slices as track_slices
from .errors import InputError as InputError
from .errors import StreamtrackError as StreamtrackError
from .export import export_result as export_result
from .following import follow as follow
from .method.calibration import Calibration as Calibration
from .objects.filling import fill_surfaces as fill_surfaces
from .objects.selection import select_surfaces as select_surfaces
from .objects.selection import surface_table as surface_table
from .report import plot as plot
from .segmenting import segment as segment
from .stacks import open_stack as open_stack

__version__: str
