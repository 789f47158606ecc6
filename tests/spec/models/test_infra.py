from skyctl.spec.models.infra import is_within


def test_a_kubernetes_context_is_not_within_one_whose_name_it_starts_with():
    assert not is_within("kubernetes/team/gpu", "kubernetes/team")
    assert is_within("kubernetes/team/gpu", "kubernetes/team/gpu")
    assert is_within("kubernetes/team/gpu", "kubernetes")
