from itertools import pairwise
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from dedup.clustering.duplicates import (
    connected_components,
    contradictions,
    form_groups,
    number_groups,
    undecided,
)
from dedup.records import Cluster, Link, Pair

IDS = "abcdefghij"
links = st.lists(st.sampled_from(IDS), min_size=2, max_size=2, unique=True).map(
    lambda ends: Link.between(*ends)
)
scores = st.sampled_from([0.1, 0.3, 0.5, 0.7, 0.9, 0.9999, 1.0])
pair_lists = st.dictionaries(links, scores, max_size=30).map(
    lambda found: [Pair(*link, score) for link, score in found.items()]
)
verdict_sets = st.dictionaries(links, st.booleans(), max_size=12)
thresholds = st.sampled_from([0.2, 0.5, 0.9])


def together(groups, link):
    return any(set(link) <= group.keys() for group in groups)


def names(groups):
    return ["".join(sorted(group)) for group in groups]


@given(pair_lists, verdict_sets, thresholds)
def test_verdicts_bind(pairs, verdicts, threshold):
    groups = form_groups(pairs, verdicts, threshold)
    confirmed = [link for link in verdicts if verdicts[link]]
    family = connected_components(confirmed)
    contradicted = {family[chain[0]] for chain in contradictions(verdicts)}
    assert not any(together(groups, link) for link in verdicts if not verdicts[link])
    assert all(together(groups, link) for link in confirmed if family[link[0]] not in contradicted)


@given(pair_lists, verdict_sets, thresholds, st.randoms())
def test_input_order_does_not_matter(pairs, verdicts, threshold, random):
    shuffled = [Pair(b, a, score) for a, b, score in random.sample(pairs, len(pairs))]
    reordered = dict(random.sample(list(verdicts.items()), len(verdicts)))
    assert form_groups(shuffled, reordered, threshold) == form_groups(pairs, verdicts, threshold)


@given(pair_lists, thresholds)
def test_groups_are_disjoint_and_each_member_has_a_flagged_tie(pairs, threshold):
    groups = form_groups(pairs, {}, threshold)
    members = [member for group in groups for member in group]
    assert len(members) == len(set(members))
    assert all(len(group) > 1 and min(group.values()) >= threshold for group in groups)


@given(verdict_sets)
def test_a_contradiction_is_a_rejected_pair_joined_by_confirmed_ones(verdicts):
    chains = contradictions(verdicts)
    assert all(verdicts[Link.between(*step)] for chain in chains for step in pairwise(chain))
    family = connected_components(link for link in verdicts if verdicts[link])
    rejected = [link for link in verdicts if not verdicts[link]]
    joined = {link for link in rejected if family.get(link[0], 0) == family.get(link[1], 1)}
    assert {Link.between(chain[0], chain[-1]) for chain in chains} == joined


def test_a_chain_falls_apart_and_a_clique_holds():
    chain = [Pair(b, a, 0.95) for a, b in pairwise("abcdef")]
    assert names(form_groups(chain, {}, 0.5)) == ["ab", "cd", "ef"]
    assert names(form_groups([*chain[:2], Pair("c", "a", 0.4)], {}, 0.5)) == ["abc"]


def test_a_group_too_large_for_all_its_pairs_to_be_stored_stays_whole():
    random = Random(0)
    pairs = [
        Pair(f"{newer:02}", f"{older:02}", 0.9)
        for newer in range(60)
        for older in random.sample(range(newer), min(newer, 10))
    ]
    assert max(map(len, form_groups(pairs, {}, 0.5))) >= 55


def test_a_question_that_is_asked_hundreds_of_times_in_a_few_wordings_is_one_cluster():
    def candidates(newer):
        """Those in the same one of twelve wordings come first."""
        return sorted(range(newer), key=lambda older: (older % 12 != newer % 12, older))[:12]

    pairs = [
        Pair(f"{topic}{newer:03}", f"{topic}{older:03}", 0.9 if (newer - older) % 12 == 0 else 0.6)
        for topic in "ab"
        for newer in range(600)
        for older in candidates(newer)
    ]
    groups = form_groups([*pairs, Pair("b500", "a500", 0.9)], {}, 0.55)
    assert list(map(len, groups)) == [600, 600]


def test_weak_pairs_do_not_make_a_topic_crowded():
    def group(name):
        return [Pair(f"{name}{new}", f"{name}{old}", 0.9) for new in range(9) for old in range(new)]

    near = [Pair(f"b{new}", f"a{old}", 0.45) for new in range(9) for old in range(9)]
    near += [Pair(f"a{new}", f"x{old}", 0.1) for new in range(9) for old in range(10)]
    near += [Pair(f"b{new}", f"x{old}", 0.1) for new in range(9) for old in range(10)]
    groups = form_groups([*group("a"), *group("b"), *near, Pair("b0", "a0", 0.6)], {}, 0.5)
    assert list(map(len, groups)) == [9, 9]


def test_a_crowded_topic_that_drifts_does_not_become_one_cluster():
    pairs = [
        Pair(f"{n:04}", f"{n - back:04}", 0.9) for n in range(10, 2000) for back in range(1, 11)
    ]
    assert max(map(len, form_groups(pairs, {}, 0.5))) < 450


def test_the_queue_asks_once_about_a_confirmed_group():
    pairs = [Pair("c", "b", 0.9), Pair("c", "a", 0.8), Pair("d", "a", 0.7), Pair("b", "a", 0.6)]
    assert undecided(pairs, {Link("a", "b"): True}) == [pairs[0], pairs[2]]


def test_copies_count_as_one_member():
    copies = [Pair(copy, "a", 1.0) for copy in "bcde"]
    assert names(form_groups([*copies, Pair("f", "a", 0.6)], {}, 0.5)) == ["abcdef"]


def renumbered(before, after):
    clusters = {n: Cluster(n, group[0], dict.fromkeys(group, 1)) for n, group in before.items()}
    groups = [dict.fromkeys(group, 1) for group in after]
    found = number_groups(groups, clusters, {name: IDS.index(name) for name in IDS}, 7)
    return {number: "".join(cluster.members) for number, cluster in found.items()}


def test_cluster_ids_last():
    assert renumbered({3: "cd"}, ["ab", "cde"]) == {8: "ab", 3: "cde"}
    assert renumbered({2: "ab", 5: "cdef"}, ["abcdef"]) == {2: "abcdef"}
    assert renumbered({2: "abcde"}, ["ab", "cde"]) == {8: "ab", 2: "cde"}
    # Taking one member of an older cluster is growth, not a merger.
    assert renumbered({2: "ab", 5: "cd"}, ["acd"]) == {5: "acd"}
