import pytest

from skyctl.providers.kubernetes import KubernetesProvider, api
from skyctl.providers.kubernetes.settings import KubernetesSettings
from skyctl.testing.contract import ProviderContract
from tests.providers.kubernetes.conftest import IMAGE


class TestKubernetes(ProviderContract):
    @pytest.fixture
    def provider(self, kube):
        return KubernetesProvider(KubernetesSettings(image=IMAGE, kubeconfig=str(kube.kubeconfig)), kube.project.root)

    def test_nothing_of_a_deleted_unit_stays_in_memory(self, provider, launch):
        unit = launch()
        assert unit.id in repr(vars(provider.operator))
        provider.delete(unit)
        assert unit.id not in repr(vars(provider.operator))

    def test_lists_are_paged_and_their_number_does_not_grow(self, provider, new_unit, monkeypatch):
        calls, call = [], api.Api.call
        monkeypatch.setattr(
            api.Api, "call", lambda self, *args, **named: calls.append(args) or call(self, *args, **named)
        )

        def requests_in_a_sweep():
            calls.clear()
            provider.sweep()
            return len(calls)

        provider.sweep()
        with_none = requests_in_a_sweep()
        units = [new_unit() for _ in range(7)]
        for unit in units:
            provider.create(unit)
        assert requests_in_a_sweep() == with_none
        monkeypatch.setattr(api, "PAGE_SIZE", 2)
        assert {unit.id for unit in provider.sweep().units} == {unit.id for unit in units}
        assert requests_in_a_sweep() == with_none + 3
