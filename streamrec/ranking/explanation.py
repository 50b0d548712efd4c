"""Why an article is or is not being served, in an editor's terms and feature by feature."""

from typing import Any

import numpy as np

from streamrec.bandit import counters, features
from streamrec.catalog.duplicates import same_edition
from streamrec.events import Visit
from streamrec.hashes import positions_of
from streamrec.ranking.filters import BARRED, ELIGIBLE, FILLER, LAST_RESORT, boosted
from streamrec.ranking.index import Indexer
from streamrec.ranking.preferences import preferred_by
from streamrec.ranking.rank import Trace, rank
from streamrec.ranking.request import BY_BANDIT
from streamrec.ranking.scoring import Scores
from streamrec.readers import repeats
from streamrec.readers.reader import Reader
from streamrec.state.labels import FOLLOWING, HOLDOUTS
from streamrec.times import format_time

_LOG_SCORES = {feature.name for feature in features.LOG_SCORES}


def explain_article(
    indexer: Indexer,
    article_id: str,
    reader: Reader,
    now: float,
    user_id: str | None = None,
    placement: str | None = None,
) -> dict[str, Any]:
    """`status` and `why` always; for a live article, its score and rank for this reader too."""
    entry = indexer.catalog.entries.get(article_id)
    if not entry or not entry.revisions:
        why = "It was never published, was dead-lettered, or has been cleared from the catalog."
        return {"article_id": article_id, "status": "unknown", "why": why}
    state, status = entry.state, entry.state.status(now)
    result: dict[str, Any] = {"article_id": article_id, "status": status, "why": ""}
    if state.article:
        result |= {
            "title": entry.title,
            "section": state.article.section,
            "tags": state.article.tags,
        }
        result |= {"published_at": format_time(state.starts), "expires_at": format_time(state.ends)}
    counts, _ = indexer.snapshot.counts([article_id], now)
    result["exposure_24h"] = round(float(counts[counters.EXPOSURE, counters.LAST_24H, 0]), 1)
    result["clicks_24h"] = round(float(counts[counters.CLICKS, counters.LAST_24H, 0]), 1)
    result["pins"] = [
        {"slot": pin.slot, "placement": pin.placement, "until": format_time(pin.until)}
        for pin in indexer.catalog.pins.values()
        if pin.article_id == article_id and pin.until > now
    ]
    if article_id in indexer.catalog.takedowns.current:
        result["why"] = "An editor took it down, and it stays down until one puts it back."
    elif status == "retracted":
        when = format_time(state.updated_at)
        result["why"] = (
            f"It is retracted, until it is put back, or published with an updated_at after {when}."
        )
    elif status == "embargoed":
        result["why"] = f"It is under embargo until {result['published_at']}."
    elif status == "expired" and indexer.listing(now).columns([article_id])[0] < 0:
        result["why"] = f"It expired at {result['expires_at']}."
    elif not entry.encoded:
        result |= {"status": "encoding", "why": "Its title is waiting for the articles role."}
    else:
        entitlement = state.article and state.article.entitlement
        visit = Visit("", user_id, placement=placement)
        visit.entitlements = [entitlement] if entitlement else None
        if sites := [*((state.article and state.article.sites) or ())]:
            result["sites"], stored = sites, indexer.catalog.placements.get(placement or "")
            visit.site = None if stored and stored.site else sites[0]
        index, traces = indexer.index(now), list[Trace]()
        rank(index, reader, index.plans.request(visit, now), now, traces)
        result |= _place_in(traces[0], article_id, reader)
        result["why"] += f" It is served only on {', '.join(sites)}." * bool(sites)
    return result


def _place_in(trace: Trace, article_id: str, reader: Reader) -> dict[str, Any]:
    """Before variety, which depends on the slots above."""
    listing, want, pool, tiers = trace.index.listing, trace.want, trace.pool, trace.tiers
    [column] = listing.columns([article_id]).tolist()
    if (allowed := pool.allowed[column]) == BARRED:
        return {"why": "This placement's site, filters or age limit leave it out."}
    if allowed == FILLER:
        return {"why": "It is past the usual age, so it only fills a slot that would be empty."}
    if column >= len(tiers) or not pool.tiers[column]:
        if want.policy == FOLLOWING:
            return {"why": "This placement serves only what the reader follows."}
        why = (
            "Others fill --pool-size, so only a narrower filter, `candidates` or a pin reaches it."
        )
        return {"status": "outside-pool", "why": why}
    columns = np.arange(len(tiers))
    scores = trace.score(columns)
    final, plain = boosted(scores.scores, pool.boosts), float(scores.scores[column])
    score, factor = float(final[column]), pool.boosts[column] if len(pool.boosts) else 1.0
    ahead = (final > score) | ((final == score) & (columns < column))
    ahead = (tiers > tiers[column]) | ((tiers == tiers[column]) & ahead)
    ahead &= pool.tiers > BARRED

    place = int(ahead.sum()) + 1
    why = f"It ranks {place} of {np.count_nonzero(pool.tiers)}, before a visit's own filters."
    headlines = positions_of(listing.stories, listing.articles["story"][[column]])
    copies = [c for c in headlines if same_edition(listing.articles[c], listing.articles[column])]
    preferred, hashed = preferred_by(reader, listing), listing.hashed.hashes[column]
    if column in pool.pins[:, 0]:
        why = "It is pinned, so it is served in its slot unless a visit's filters leave it out."
    elif preferred and column in preferred.muted:
        why = "This reader has muted it, its section, its author or one of its tags."
    elif hashed in repeats.barred(reader.served, want.placement or "", trace.index.second):
        why = "This placement has served it to this reader, and does not repeat it yet."
    elif tiers[column] == BARRED:
        itself = reader.has_read(article_id)
        why = "This reader has read it." if itself else "This reader has read a copy of it."
    elif tiers[column] == LAST_RESORT:
        cause = "It is buried" if allowed == LAST_RESORT else "This reader has often passed it over"
        why = f"{cause}, so it is shown only if nothing else is left."
    elif better := [listing.ids[other] for other in copies if other < len(ahead) and ahead[other]]:
        why += f" It cannot share a slate with {better[0]}, whose headline is nearly the same."
    if factor != 1 and allowed == ELIGIBLE:
        why += f" Boosts, goals and follows multiply its score by {factor:.3g}."
    if want.entitlements and not want.plan.options.show_locked:
        why += f" Only a visit with the entitlement {want.entitlements[0]} gets it."
    if held_out := want.policy in HOLDOUTS.values():
        why += " This reader is in the holdout, which is ranked by popularity alone."
    if want.rules.scored_by == BY_BANDIT:
        parts = _parts(trace, scores, column)
    else:
        parts = [{"name": "popularity" if held_out else want.policy, "contribution": plain}]
    if factor != 1:
        parts.append({"name": "boosts", "contribution": score - plain})
    return {"why": why, "rank": place, "score": score, "features": parts}


def _parts(trace: Trace, scores: Scores, column: int) -> list[dict[str, Any]]:
    """LinUCB's terms, what the network's factor makes of their sum, and the bonus."""
    scorer, z = trace.index.scorer, scores.z[column].tolist()
    mean, bonus = scores.means[column] * scorer.site_rate, scores.bonuses[column]
    weights = (scorer.posterior.beta * scorer.site_rate).tolist()
    parts = [
        {"name": name, "value": value, "weight": weight, "contribution": value * weight}
        for name, value, weight in zip(features.NAMES, z, weights, strict=False)
        if name not in _LOG_SCORES
    ]
    rest = {"own_weights": mean - sum(part["contribution"] for part in parts)}
    if weights:
        rest["network_factor"] = scores.scores[column] - bonus - mean
    rest["bonus"] = bonus
    return parts + [{"name": name, "contribution": float(value)} for name, value in rest.items()]
