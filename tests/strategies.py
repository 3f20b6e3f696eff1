from hypothesis import strategies as st

from adapter.kube.selectors import Requirement


def selectors(keys, values):
    key, value = st.sampled_from(keys), st.sampled_from(values)
    several = st.sets(value, min_size=1, max_size=3).map(lambda each: tuple(sorted(each)))
    requirement = st.one_of(
        st.builds(Requirement, key, st.sampled_from(["=", "!="]), st.tuples(value)),
        st.builds(Requirement, key, st.sampled_from(["in", "notin"]), several),
        st.builds(Requirement, key, st.sampled_from(["exists", "!"]), st.just(())),
    )
    return st.lists(requirement, max_size=3).map(lambda each: tuple(sorted(each, key=lambda one: one.key)))
