from tests.support.fake_nvml import nvml_lists  # noqa: F401 (a fixture)
