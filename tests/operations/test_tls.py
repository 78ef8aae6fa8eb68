"""Redis and PostgreSQL that speak only TLS, with certificates from a private authority."""

import os
import shutil
import signal
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

import httpx2
import pytest
import redis
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kombu.exceptions import OperationalError

from covey.broker import create_app
from covey.errors import ConfigError
from covey.settings import Settings, load_settings
from tests.harness import project
from tests.harness.deployment import Deployment
from tests.harness.project import fan_out, steps
from tests.harness.services import Postgres, Redis, program
from tests.harness.waiting import until


def certify(folder, name):
    """A certificate for 127.0.0.1 that is its own authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem) + private)
    path.chmod(0o600)
    return path


class TlsRedis(Redis):
    def __init__(self, pem):
        super().__init__("redis-password-0123456789")
        self.url, self.pem = self.url.replace("redis:", "rediss:"), pem
        self.client = redis.Redis.from_url(self.url, retry=None, ssl_ca_certs=pem)

    def start(self):
        files = [word for kind in ("cert", "key", "ca-cert") for word in (f"--tls-{kind}-file", self.pem)]
        listen = ["--bind", "127.0.0.1", "--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "optional"]
        self._launch([program("redis-server"), *listen, *files, "--requirepass", self.password], self._answers)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, postgres = tmp_path_factory.mktemp("tls"), Postgres()
    ours, data = certify(folder, "ours"), postgres.folder / "data"
    os.chown(shutil.copy(ours, data), data.stat().st_uid, data.stat().st_gid)
    (data / "postgresql.auto.conf").write_text("ssl = on\nssl_cert_file = 'ours.pem'\nssl_key_file = 'ours.pem'\n")
    (data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 trust\n")
    with postgres, TlsRedis(ours) as server:
        yield SimpleNamespace(postgres=postgres, redis=server, ours=ours, theirs=certify(folder, "theirs"))


def test_a_cluster_works_over_verified_tls_and_refuses_other_certificates(tls, model, tmp_path):
    database = f"{tls.postgres.new_database()}?sslmode=verify-full&sslrootcert={tls.ours}"
    broker = f"{tls.redis.url}?ssl_ca_certs={tls.ours}&ssl_certfile={tls.ours}&ssl_keyfile={tls.ours}"
    with Deployment(tmp_path, project.config(model.url), database, broker, **project.ENVIRONMENT) as deployment:
        flower = deployment.spawn("flower", "--port", 0)
        [worker] = deployment.start()
        model.script = lambda request: steps(fan_out("leaf"))(request) if request.prompt == "root" else "ok"
        assert deployment.client.run("root", model="paced").status == "succeeded"
        assert tls.redis.client.pubsub_numsub("covey:0:progress", "covey:0:fenced") == [
            (b"covey:0:progress", 1),
            (b"covey:0:fenced", 1),
        ]
        login = ("covey", deployment.api_key)
        until(lambda: f"covey-{worker.pid}@" in httpx2.get(f"{flower.url}/api/workers?refresh=1", auth=login).text)
        assert httpx2.get(f"{flower.url}/api/queues/length", auth=login).json()["active_queues"][0]["messages"] == 0
        assert worker.end(signal.SIGTERM) == 0
        assert "WARNING" not in worker.log + deployment.api.log

        refusals = [
            deployment.spawn("check", COVEY_DATABASE_URL=database.replace("ours.pem", "theirs.pem")),
            deployment.spawn("check", COVEY_REDIS_URL=tls.redis.url),
            deployment.spawn("check", COVEY_REDIS_URL=broker.replace("127.0.0.1", "localhost")),
        ]
        assert [(each.wait(), "CERTIFICATE_VERIFY_FAILED" in each.log) for each in refusals] == [(2, True)] * 3
        public = {"COVEY_DATABASE_URL": f"{database.partition('?')[0]}?sslrootcert=system"}
        by_system = [deployment.spawn("migrate", **public, SSL_CERT_FILE=str(pem)) for pem in (tls.ours, tls.theirs)]
        assert [each.wait() for each in by_system] == [0, 1]
        missing = deployment.spawn("check", COVEY_DATABASE_URL=database.replace("ours.pem", "none.pem"))
        assert (missing.wait(), "sslrootcert" in missing.log) == (2, True)


@pytest.mark.parametrize(
    ("host", "query", "accepted"),
    [
        ("127.0.0.1", "", False),
        ("127.0.0.1", "?ssl_ca_certs={theirs}", False),
        ("localhost", "?ssl_ca_certs={ours}", False),
        ("127.0.0.1", "?ssl_ca_certs={ours}", True),
        ("localhost", "?ssl_ca_certs={ours}&ssl_check_hostname=false", True),
        ("127.0.0.1", "?ssl_cert_reqs=none", True),
    ],
)
def test_celery_checks_the_certificate_unless_the_url_says_otherwise(tls, host, query, accepted):
    url = tls.redis.url.replace("127.0.0.1", host) + query.format(**vars(tls))
    settings = Settings(_env_file=None, database_url="postgresql://", redis_url=url)
    with create_app(settings.redis_url).connection_for_write() as connection:
        if accepted:
            assert connection.ensure_connection(max_retries=0).default_channel.client.ping()
        else:
            with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
                connection.ensure_connection(max_retries=0)


@pytest.mark.parametrize("url", ["redis://127.0.0.1?ssl_ca_certs=ca.pem", "rediss://127.0.0.1?ssl_cert_reqs=yes"])
def test_tls_options_that_would_not_verify_are_refused(url, monkeypatch):
    monkeypatch.setenv("COVEY_REDIS_URL", url)
    with pytest.raises(ConfigError, match=r"COVEY_REDIS_URL: .*ssl_"):
        load_settings()
