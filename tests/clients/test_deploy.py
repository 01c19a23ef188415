"""The image, Compose, Kubernetes and systemd files, checked by their own tools where those need no
engine or cluster. Then the binary runs with the settings that each would give it."""

import json
import os
import re
import shutil
import signal
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from conftest import missing
from harness.answer import Json
from harness.binary import BINARY, REPOSITORY
from harness.deployment import (
    DEPLOY,
    chat,
    daemon,
    free_port,
    is_installed,
    on_free_ports,
    output,
    prometheus,
    status_of,
    until,
)
from harness.simulator import Simulator

COMPOSE = DEPLOY / "compose/compose.yaml"
COMPOSE_SECRETS = {
    name: name.lower().replace("_", "") * 3
    for name in ["FUSELINE_SECRET", "FUSELINE_ADMIN_TOKEN", "VALKEY_PASSWORD", "GRAFANA_PASSWORD"]
}
UNIT = DEPLOY / "systemd/fuseline.service"
SECRET = "a dummy secret that is long enough to sign with"


def need(*tools: str) -> None:
    for tool in tools:
        if not is_installed(tool):
            missing(tool)


def mint(config: Path, iterations: int, env: Mapping[str, str] = {}) -> str:
    flags = ["--config", str(config), "--workflow", "run", "--max-iterations", str(iterations)]
    return output(BINARY, "mint", *flags, env=env).strip()


def seconds(duration: str) -> int:
    units = {"m": 60, "s": 1}
    assert re.fullmatch(r"(\d+[ms])+", duration)
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)([ms])", duration))


def drain_of(config: str) -> int:
    return seconds(tomllib.loads(config)["server"]["drain"])


def at_simulator(config: str, url: str) -> str:
    assert config.count("[upstreams.") == 1
    return config.replace("[upstreams.openai]", f'[upstreams.openai]\nbase_url = "{url}/v1"')


@pytest.mark.parametrize(
    "config",
    [REPOSITORY / "gateway.toml", *sorted(DEPLOY.rglob("gateway.toml"))],
    ids=lambda path: str(path.relative_to(REPOSITORY)),
)
def test_a_shipped_config_passes_check_without_a_warning(config: Path, tmp_path: Path) -> None:
    env = {
        **COMPOSE_SECRETS,
        "REDIS_URL": "redis://127.0.0.1:1",
        "OPENAI_API_KEY": "dummy",
        "ANTHROPIC_API_KEY": "dummy",
    }
    text = re.sub(r'(?<=_file = ")/run/\w+/[\w.]+/', "", config.read_text())
    for name in re.findall(r'_file = "(.+)"', text):
        (tmp_path / name).write_text(env["REDIS_URL"] if name == "redis-url" else SECRET)
    (tmp_path / "gateway.toml").write_text(text)

    printed = output(BINARY, "check", "--config", tmp_path / "gateway.toml", env=env)
    # Whether the catalogue is old depends on the day that the test runs.
    assert "warning" not in printed.replace("warning: the price catalogue is", "")


class TestImage:
    def test_hadolint_accepts_the_dockerfile(self) -> None:
        need("hadolint")
        assert output("hadolint", DEPLOY / "Dockerfile") == ""

    def test_the_build_context_holds_all_that_the_package_builds_from(self) -> None:
        """`tests/install` shows that the package is complete."""
        packaged = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["package"]["include"]
        unread = ("!", "/README.md", "/LICENSE", "/tests/")
        needed = {f"!{path[1:]}" for path in packaged if not path.startswith(unread)}

        assert {"!src"} < needed <= set((REPOSITORY / ".dockerignore").read_text().splitlines())

    def test_the_build_context_holds_all_that_the_build_runs(self) -> None:
        scripts = (DEPLOY / "Dockerfile").read_text() + (DEPLOY / "dist").read_text()
        code = re.sub(r"(?m)^ *#.*", "", scripts)
        needed = {f"!{path}" for path in re.findall(r"deploy/[\w-]+", code)}
        # maturin reads these for the wheel's description.
        needed |= {"!pyproject.toml", "!README.md", "!LICENSE"}

        allowed = set((REPOSITORY / ".dockerignore").read_text().splitlines())
        assert {"!deploy/dist", "!deploy/training"} < needed <= allowed

    def test_its_files_are_enough_to_serve_a_call(
        self, tmp_path: Path, simulator: Simulator
    ) -> None:
        need("unshare", "ldd")
        root = tmp_path / "root"
        output(DEPLOY / "image/assemble", BINARY, root)
        (root / "var/lib/fuseline").mkdir(parents=True)
        # An engine provides this. Calling the simulator by name shows that look-ups work.
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        config = root / "etc/fuseline/gateway.toml"
        url = simulator.url.replace("127.0.0.1", "localhost")
        config.write_text(
            on_free_ports(config.read_text()).replace(
                "[upstreams.openai]", f'[upstreams.openai]\nbase_url = "{url}/v1"'
            )
        )
        inside = ["unshare", "--map-user=65532", f"--root={root}", "--wd=/etc/fuseline"]
        fuseline = [*inside, "/usr/local/bin/fuseline"]

        with daemon(fuseline, tmp_path / "log", {"OPENAI_API_KEY": "dummy"}) as gateway:
            url, _ = gateway.gateway_urls()
            envelope = output(*fuseline, "mint", "--workflow", "run").strip()
            assert chat(url, envelope, "gpt-4.1") == 200


def compose_config(secrets: Mapping[str, str]) -> Json:
    need("docker-compose")
    flags = ["--file", str(COMPOSE), "--env-file", os.devnull]
    return dict(
        json.loads(output("docker-compose", *flags, "config", "--format=json", env=secrets))
    )


@pytest.fixture(scope="module")
def services() -> Json:
    return dict(compose_config(COMPOSE_SECRETS)["services"])


@pytest.fixture
def valkey(services: Json, tmp_path: Path) -> Iterator[int]:
    """The port of a Valkey that was started by the Compose file's command."""
    need("valkey-server")
    port = free_port()
    command = [*services["valkey"]["command"], "--bind", "127.0.0.1", "--port", str(port)]
    with daemon(command, tmp_path / "valkey.log") as server:
        server.logged("Ready to accept connections")
        yield port


class TestCompose:
    @pytest.mark.parametrize("secret", COMPOSE_SECRETS)
    def test_no_secret_has_a_default(self, secret: str) -> None:
        with pytest.raises(RuntimeError, match=f"required variable {secret}"):
            compose_config({name: it for name, it in COMPOSE_SECRETS.items() if name != secret})

    def test_mounts_exist_and_ports_stay_on_loopback(self, services: Json) -> None:
        for service in services.values():
            mounts = [it["source"] for it in service["volumes"] if it["type"] == "bind"]
            assert all(Path(source).exists() for source in mounts)
            assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))

    def test_a_gateway_has_time_to_drain(self, services: Json) -> None:
        drain = drain_of((DEPLOY / "compose/config/gateway.toml").read_text())
        assert seconds(services["gateway-1"]["stop_grace_period"]) > drain

    def test_valkeys_health_check_needs_the_password(self, services: Json, valkey: int) -> None:
        _, tool, *arguments = services["valkey"]["healthcheck"]["test"]
        check = [tool, "-p", str(valkey), *arguments]

        assert output(*check, env=services["valkey"]["environment"]) == "PONG\n"
        with pytest.raises(RuntimeError, match="NOAUTH"):
            output(*check)

    def test_the_gateways_share_a_budget_and_prometheus_sees_both(
        self, services: Json, valkey: int, tmp_path: Path
    ) -> None:
        need("prometheus")
        config = tmp_path / "gateway.toml"
        config.write_text(on_free_ports((DEPLOY / "compose/config/gateway.toml").read_text()))
        urls, targets = [], {}
        with ExitStack() as stack:
            for name in ["gateway-1", "gateway-2"]:
                env = {key: it for key, it in services[name]["environment"].items() if it}
                env["REDIS_URL"] = env["REDIS_URL"].replace("valkey:6379", f"127.0.0.1:{valkey}")
                gateway = stack.enter_context(daemon([BINARY], tmp_path / f"{name}.log", env))
                url, targets[f"{name}:8801"] = gateway.gateway_urls()
                urls.append(url)
            server = stack.enter_context(prometheus(tmp_path, targets))
            envelope = mint(config, 3, env)

            assert [chat(url, envelope, "demo") for url in urls * 2] == [200, 200, 200, 400]
            served = 'sort(fuseline_requests_total{job="fuseline",route="demo",outcome="ok"})'
            until(lambda: server.values(served) == [1, 2])
        assert not (tmp_path / "fuseline-state").exists(), "their file systems are read-only"


@pytest.fixture(scope="module")
def manifests() -> str:
    need("kubectl")
    return output("kubectl", "kustomize", DEPLOY / "kubernetes")


@pytest.fixture(scope="module")
def objects(manifests: str) -> dict[str, Json]:
    return {document["kind"]: document for document in yaml.safe_load_all(manifests)}


def project(volume: Path, version: int, files: Mapping[str, str]) -> None:
    """Writes a volume as the kubelet does: into a new folder, and then one symlink is swapped."""
    folder = volume / f"..{version}"
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
        if not (volume / name).is_symlink():
            (volume / name).symlink_to(f"..data/{name}")
    (volume / "..data_tmp").symlink_to(folder.name)
    (volume / "..data_tmp").replace(volume / "..data")
    shutil.rmtree(volume / f"..{version - 1}", ignore_errors=True)


class TestKubernetes:
    def test_the_manifests_match_the_apis_schemas(self, manifests: str, tmp_path: Path) -> None:
        need("kubernetes-validate")
        (tmp_path / "all.yaml").write_text(manifests)

        report = output("kubernetes-validate", "--strict", "-k", "1.34", tmp_path / "all.yaml")

        assert report.count("passed for resource") == manifests.count("\nkind: "), report

    def test_the_manifests_agree_with_the_config(self, objects: dict[str, Json]) -> None:
        config = objects["ConfigMap"]["data"]["gateway.toml"]
        server = tomllib.loads(config)["server"]
        pod = objects["Deployment"]["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        ports = {it["name"]: f"0.0.0.0:{it['containerPort']}" for it in container["ports"]}
        ready = container["readinessProbe"]

        assert ports == {"agents": server["listen"], "admin": server["admin_listen"]}
        assert [it["targetPort"] for it in objects["Service"]["spec"]["ports"]] == ["agents"]
        assert pod["terminationGracePeriodSeconds"] > drain_of(config)
        assert seconds(server["drain_notice"]) > ready["periodSeconds"] * ready["failureThreshold"]
        assert objects["ConfigMap"]["metadata"]["name"] == "fuseline", "a hash would replace pods"
        assert not any("subPath" in mount for mount in container["volumeMounts"])

    def test_a_full_pod_fits_in_its_memory(self, objects: dict[str, Json]) -> None:
        (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
        limits = tomllib.loads(objects["ConfigMap"]["data"]["gateway.toml"])["limits"]
        buffers = int(limits["buffered_total"].removesuffix("MiB")) << 20
        memory = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30

        assert buffers + limits["connections"] * (64 << 10) + (64 << 20) <= memory

    def test_a_pod_reloads_its_volumes_and_drains(
        self, objects: dict[str, Json], valkey: int, simulator: Simulator, tmp_path: Path
    ) -> None:
        (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        config = on_free_ports(objects["ConfigMap"]["data"]["gateway.toml"])
        config = at_simulator(config, simulator.url)
        config = config.replace(mounts["secrets"], str(tmp_path / "secrets"))
        secrets = dict.fromkeys(["signing-key", "admin-token", "openai-key"], SECRET)
        secrets["redis-url"] = f"redis://:{COMPOSE_SECRETS['VALKEY_PASSWORD']}@127.0.0.1:{valkey}"
        project(tmp_path / "secrets", 1, secrets)
        project(tmp_path / "config", 1, {"gateway.toml": config.replace('routes."*"', "routes.a")})
        path = tmp_path / "config/gateway.toml"

        with daemon([BINARY, "--config", path], tmp_path / "log") as pod:
            url, admin_url = pod.gateway_urls()

            def probes() -> list[int]:
                paths = (container[f"{it}Probe"]["httpGet"] for it in ["readiness", "liveness"])
                return [status_of(admin_url + probe["path"]) for probe in paths]

            envelope = mint(path, 10)
            assert (probes(), chat(url, envelope, "b")) == ([200, 200], 404)

            project(tmp_path / "config", 2, {"gateway.toml": config})
            until(lambda: chat(url, envelope, "b") == 200)

            project(tmp_path / "secrets", 2, {**secrets, "signing-key": SECRET.upper()})
            envelope = mint(path, 10)
            until(lambda: chat(url, envelope, "b") == 200)

            pod.process.terminate()
            until(lambda: probes() == [503, 200])
            assert chat(url, envelope, "b") == 200


def unit_values(key: str) -> list[str]:
    return re.findall(f"(?m)^{key}=(.*)", UNIT.read_text())


def system_calls(group: str) -> set[str]:
    names = re.findall(r"(?m)^ +([@\w-]+)$", output("systemd-analyze", "syscall-filter", group))
    return set().union(*(system_calls(name) if name[0] == "@" else {name} for name in names))


class TestSystemd:
    @pytest.fixture
    def unit(self, tmp_path: Path) -> Path:
        """A copy that names a binary that exists."""
        need("systemd-analyze")
        copy = tmp_path / UNIT.name
        copy.write_text(UNIT.read_text().replace("/usr/local/bin/fuseline", str(BINARY)))
        return copy

    def test_systemd_accepts_the_unit(self, unit: Path) -> None:
        # An unknown key is only a warning, which names the file.
        assert unit.name not in output("systemd-analyze", "verify", unit)

    def test_its_exposure_stays_low(self, unit: Path) -> None:
        report = output("systemd-analyze", "security", "--offline=true", unit)
        (exposure,) = re.findall(r"Overall exposure level for \S+ ([\d.]+)", report)
        assert float(exposure) < 1.5

    def test_the_gateway_has_time_to_drain(self) -> None:
        (timeout,) = unit_values("TimeoutStopSec")
        assert seconds(timeout) > drain_of((DEPLOY / "systemd/gateway.toml").read_text())

    def test_the_sandbox_allows_all_that_the_gateway_does(
        self, simulator: Simulator, tmp_path: Path
    ) -> None:
        need("systemd-analyze", "strace")
        for credential in unit_values("LoadCredential"):
            (tmp_path / credential.partition(":")[0]).write_text(SECRET)
        config = on_free_ports((DEPLOY / "systemd/gateway.toml").read_text())
        config = at_simulator(config, simulator.url.replace("127.0.0.1", "localhost"))
        config = config.replace(f"/run/credentials/{UNIT.name}/", "")
        config = config.replace(f"/var/lib/{unit_values('StateDirectory')[0]}", "state")
        (tmp_path / "gateway.toml").write_text(config)

        with daemon(["strace", "-f", "-o", "trace", BINARY], tmp_path / "log") as traced:
            url, admin_url = traced.gateway_urls()
            envelope = mint(tmp_path / "gateway.toml", 1)
            assert [chat(url, envelope, "gpt-4.1") for _ in range(2)] == [200, 400]
            assert status_of(f"{admin_url}/metrics") == 200
            gateway = int((tmp_path / "trace").read_text().split()[0])
            os.kill(gateway, signal.SIGHUP)
            traced.logged("config reloaded")
            os.kill(gateway, signal.SIGTERM)
            assert traced.process.wait() == 0
        trace = (tmp_path / "trace").read_text()

        allowed, denied = unit_values("SystemCallFilter")
        permitted = system_calls(allowed).difference(*map(system_calls, denied[1:].split()))
        assert {"execve", "connect"} < set(re.findall(r"(?m)^\d+ +(\w+)\(", trace)) <= permitted
        (families,) = unit_values("RestrictAddressFamilies")
        assert set(re.findall(r" socket\((\w+)", trace)) <= set(families.split())
        # What MemoryDenyWriteExecute refuses.
        assert not re.findall(r"mmap\(.*PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC", trace)
