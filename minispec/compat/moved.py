"""The one table of what has moved since a release. Programs that import the old paths keep working."""

# The old path of a module, and its path now.
MODULES = {
    "minispec.api": "minispec.engine.api",
    "minispec.auto.budget": "minispec.compat.auto.budget",
    "minispec.auto.costs": "minispec.compat.auto.costs",
    "minispec.auto.guesses": "minispec.compat.auto.guesses",
    "minispec.auto.meter": "minispec.compat.auto.meter",
    "minispec.auto.odds": "minispec.compat.auto.odds",
    "minispec.errors": "minispec.common.errors",
    "minispec.files": "minispec.common.files",
    "minispec.generation": "minispec.engine.generation",
    "minispec.lab.audit": "minispec.audit",
    "minispec.lab.audit.cases": "minispec.audit.cases",
    "minispec.lab.audit.guard": "minispec.audit.guard",
    "minispec.lab.audit.load": "minispec.audit.load",
    "minispec.lab.audit.position": "minispec.audit.position",
    "minispec.lab.audit.run": "minispec.audit.run",
    "minispec.lab.audit.verdict": "minispec.audit.verdict",
    "minispec.lab.audit.walk": "minispec.audit.walk",
    "minispec.lab.audit.wording": "minispec.audit.wording",
    "minispec.lab.bench": "minispec.lab.measure.bench",
    "minispec.lab.charts": "minispec.lab.report.charts",
    "minispec.lab.empirical": "minispec.audit.empirical",
    "minispec.lab.exact": "minispec.audit.exact",
    "minispec.lab.exhibit": "minispec.lab.report.exhibit",
    "minispec.lab.experiments": "minispec.lab.measure.experiments",
    "minispec.lab.frequencies": "minispec.lab.measure.frequencies",
    "minispec.lab.machine": "minispec.lab.measure.machine",
    "minispec.lab.plan": "minispec.lab.measure.plan",
    "minispec.lab.row_costs": "minispec.lab.measure.row_costs",
    "minispec.lab.scripted": "minispec.audit.scripted",
    "minispec.lab.show_acceptance": "minispec.lab.report.acceptance",
    "minispec.lab.show_drafts": "minispec.lab.report.drafts",
    "minispec.lab.show_latency": "minispec.lab.report.latency",
    "minispec.lab.show_losslessness": "minispec.lab.report.losslessness",
    "minispec.lab.show_methods": "minispec.lab.report.methods",
    "minispec.lab.show_speed": "minispec.lab.report.speed",
    "minispec.lab.survey": "minispec.lab.measure.acceptance",
    "minispec.lab.tally": "minispec.lab.measure.speedups",
    "minispec.lab.trials": "minispec.lab.measure.trials",
    "minispec.lab.wrong": "minispec.audit.wrong",
    "minispec.ops.cpu.pairs": "minispec.ops.cpu.int8",
    "minispec.options": "minispec.engine.options",
    "minispec.pair": "minispec.engine.pair",
    "minispec.prompts": "minispec.engine.prompt_file",
    "minispec.records": "minispec.engine.records",
    "minispec.timing": "minispec.model.timing",
}

# For a module as it is now: each name that has left it, and the module that has it.
NAMES: dict[str, dict[str, str]] = {
    "minispec.auto.tree": {"score_paths": "minispec.compat.auto.paths"},
    "minispec.engine.generation": {
        "RESERVED_TOKENS": "minispec.engine.workspace",
        "calibration_of": "minispec.compat.workspace",
    },
    "minispec.lab.report": dict.fromkeys(["Report", "render"], "minispec.lab.report.page"),
    "minispec.model.cache": {"GROWTH": "minispec.model.storage"},
    "minispec.ops.arrays": dict.fromkeys(["Forward", "Ops"], "minispec.ops.backend"),
}

# For a module as it is now: the module whose `restore` gives its classes the members that they were released with.
MEMBERS = {
    "minispec.engine.workspace": "minispec.compat.workspace",
    "minispec.model.transformer": "minispec.compat.members",
    "minispec.ops.backend": "minispec.compat.members",
}
