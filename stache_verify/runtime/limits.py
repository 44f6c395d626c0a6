"""The limits on input. Past one, input is refused unless its comment says otherwise. See docs/reference/limits.md."""

from stache_verify.kernel.language import limits as _language

MEBIBYTE = 2**20

TEXT_FILE_BYTES = 16 * MEBIBYTE  # domain, property and Python files
POLICY_BYTES = 1024 * MEBIBYTE  # a policy file, packed and unpacked
LOG_BYTES = 2048 * MEBIBYTE
CERTIFICATE_BYTES = 1024 * MEBIBYTE

FACTORS = 8192  # that have more than one value
VALUES_PER_FACTOR = 10_000_000
LISTED_VALUES = 100_000  # values of a factor that are written out one by one
ACTIONS = 30_000
OUTPUT_NAMES = 10_000  # heads, or controls
SHORTHANDS = 1000
OBSERVATION_ENTRIES = 1_000_000  # of a vector or one-hot encoding
MAP_SQUARES = 16_384  # of a built-in's map
EPISODE_STEPS = 1_000_000_000  # an environment's time limit
NUMBER_DIGITS = _language.NUMBER_DIGITS
RANGE_DIGITS = 330  # of an end of a factor without a step, so that any float64 can be written out

EXPRESSION_CHARACTERS = _language.EXPRESSION_CHARACTERS
LINEAR_CASES = _language.LINEAR_CASES
BOUNDED_TERMS = 2048  # of an observation's real expressions; past it, the policy is only queried
WRITTEN_OUT_WEIGHTS = 1 << 25  # terms of convolutions, scalings and copies; past it, only queried
BOUNDED_STEPS = 1024  # a network's steps that are not affine (a bound costs their square); past it, only queried
OBSERVATION_AXES = 8

PLANT_NAMES = 1000  # in `let`, and in `disturbance`
PLANT_TERMS = 10_000  # of a plant's equations, and of a condition on its runs
WITNESS_STEPS = 100_000  # of a plant's run that is simulated, or given as a witness

VNNLIB_INPUTS = 50_000  # the fixed ones included
VNNLIB_NESTING = 40
VNNLIB_DIGITS = 20_000  # of a number, and the size of its exponent
VNNLIB_WORDS = 1_000_000  # tokens, counting opening brackets
VNNLIB_TOTAL_DIGITS = 10_000_000  # of all numbers written out, and of each step of their sums and products

PROPERTIES = 10_000  # in one file
PROPERTY_STEPS = 10**18  # `within` and `noise`
REACHABLE_STATES = 50_000_000  # past it, a property is unknown
QUERIED_FOR_A_SET = 30_000_000  # states; past it, `why` leaves a set of factors undecided

EPISODES = 1_000_000
CERTIFIED_READINGS = 10_000_000  # values of a log that a certificate lists
AUDITED_PRODUCT = 1 << 27  # states, valid or not, that an audit holds as one array
AUDITED_SPARSE = 5_000_000  # valid states that an audit lists, in a space larger than that
WORKERS = 1024

MODEL_PAIRS = 1 << 25  # state-action pairs in the transition model of an attribution
RETRAIN_PAIRS = 1 << 17
EXACT_PLAYERS = 20
SAMPLED_ORDERS = 10_000
BACKGROUND_STATES = 1_000_000
