"""The labels that records, metrics and reports share. Stored state holds them, so none changes."""

from streamrec.events import MODES

# Modes. Each but the first is also the name of the policy that serves it.
PERSONAL, RELATED, MOST_READ, LATEST, GIVEN, FOLLOWING = MODES

# Policies: what chose a slate.
HYBRID, DISJOINT = "linucb", "linucb-disjoint"
POPULAR, MOST_READ_HOLDOUT = "popular", "most-read-holdout"
OTHER = "other"  # another system, whose showings an impression reported
MAIL = "mail"  # in counts, it stands for whichever policy chose a mail's slate
BANDITS = {"hybrid": HYBRID, "disjoint": DISJOINT}  # by the value of --bandit
HOLDOUTS = {POPULAR: POPULAR, MOST_READ: MOST_READ_HOLDOUT}  # by the value of --holdout-policy
POLICIES = (*BANDITS.values(), *HOLDOUTS.values(), *MODES[1:], MAIL, OTHER)
# Policies whose choice for slot 1 is logged, so that `report` can estimate them afterwards.
RIVALS = ("greedy", POPULAR, "newest", "nrms")

# Why a slot holds its article.
REASONS = ("ranked", "explored", "pinned")
RANKED, EXPLORED, PINNED = range(3)
# What did most to put it there. The log holds places in this list, so add to its end.
SLOT_CAUSES = (
    *("explored", "pinned", "boosted", "popular", "most-read", "fresh"),
    *("history", "together", "section", "page", "context", "followed"),
)

# Why a showing, click or event taught nothing.
CAUSES = (
    "stale",
    "pinned",
    "late",
    "unmatched",
    "over_cap",
    "duplicate",
    "unknown_article",
    "erased",
    "preview",
    "no_clicks",
    "address_cap",
    "overload",
    "not_expected",
    "mail",
    "scanner",
)
