import pytest

from adapter.kube.resources import Resource, Resources

KNOWN = Resources(
    Resource(group, "things", "thing", "Thing", "v1", True) for group in ("apps", "a.io", "a", "b.k8s.io")
)


@pytest.mark.parametrize(("group", "found"), [("", "apps"), ("a", "a"), ("b", "b.k8s.io"), ("app", None)])
def test_a_group_is_exact_or_short_for_one_with_more_parts(group, found):
    assert getattr(KNOWN.find("thing", group), "group", None) == found
