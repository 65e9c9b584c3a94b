# The public names. lazy_loader reads this stub, and imports each name on its first use.
from .analysis.comparison.compare import compare as compare
from .analysis.planning.plan_study import plan_study as plan_study
from .analysis.progression.follow_up import follow_up as follow_up
from .analysis.replay.replay import replay as replay
from .csf.designer import Designer as Designer
from .csf.elicitation import state_prior as state_prior
from .csf.goals import Stop as Stop
from .csf.joint import JointDesigner as JointDesigner
from .csf.joint import JointResult as JointResult
from .csf.result import Result as Result
from .csf.result import score as score
from .csf.screening.verdict import Screening as Screening
from .csf.simulated_observer import SimulatedObserver as SimulatedObserver
from .csf.simulation import simulate as simulate
from .design.beliefs.grid import GridModel as GridModel
from .design.beliefs.parametric import ParametricModel as ParametricModel
from .design.goals import Comfort as Comfort
from .design.goals import Decision as Decision
from .design.goals import Discrimination as Discrimination
from .design.goals import Information as Information
from .design.goals import Precision as Precision
from .display.grating import DitheredGrating as DitheredGrating
from .display.image import DitheredImage as DitheredImage
from .errors import InputError as InputError
from .inference.estimate import Estimate as Estimate
from .io.thresholds import read_thresholds as read_thresholds
from .models.responses.yes_no import YesNo as YesNo
from .models.threshold import ThresholdModel as ThresholdModel
from .plugin.handler import CSFHandler as CSFHandler
from .plugin.model_handler import AdaptiveHandler as AdaptiveHandler
from .plugin.threshold_handler import ThresholdHandler as ThresholdHandler
from .population.fit import fit_prior as fit_prior
from .population.fit import (
    fit_prior_from_thresholds as fit_prior_from_thresholds,
)
from .population.joint_fit import fit_joint_prior as fit_joint_prior
from .population.prior import Prior as Prior
from .reports.outputs.comparison import save_comparison as save_comparison
from .reports.outputs.plan import save_plan as save_plan
from .reports.outputs.replay import save_replay as save_replay
from .session.protocol.protocol import Protocol as Protocol
from .study.reading import read_trials as read_trials
from .study.store import Study as Study
from .tasks.stimulus import Stimulus as Stimulus
from .utils.parallel import Workers as Workers

__version__: str
