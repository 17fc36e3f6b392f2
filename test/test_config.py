import pytest

from airvla_ros.sim.scene import CONVENTIONS
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import atomic
from airvla_ros.spec.resources import share_folder
from airvla_ros.spec.robot import RobotConfig

GENERIC = (share_folder() / "config/generic.yaml").read_text()


def load(tmp_path, content):
    path = tmp_path / "aircraft.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    config = RobotConfig.load(path)
    config.check_fits(CONVENTIONS)
    return config


@pytest.mark.parametrize(
    "content",
    [
        GENERIC.encode("utf-8-sig"),
        GENERIC.encode("utf-16"),
        GENERIC.replace("\n", "\r\n"),
        GENERIC.replace("open: 0.04", "open: 4e-2"),
        GENERIC.replace("open: 0.04", "open: '0.04'"),
        GENERIC.replace("cameras: {}", "cameras:"),
    ],
)
def test_a_config_as_people_save_it_reads_the_same(tmp_path, content):
    assert load(tmp_path, content) == RobotConfig.load("generic")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("climb_speed", "climb_sped", "aircraft.yaml: unknown key 'limits.climb_sped'"),
        ("fence:", "fense:", "unknown key 'fense'"),
        ("cameras: {}", "cameras: {}\nlimits: {}", 'duplicate key "limits"'),
        ("{speed: 0.5", "{speed: .nan", "limits.speed"),
        ("{speed: 0.5", "{speed: -1", "limits.speed"),
        ("{speed: 0.5", "{speed: true", "limits: speed should be a number"),
        ("max: -0.0698", "max: -4", "panda_joint4"),
        ("  odometry: odom\n", "", "a fence needs flight.odometry"),
        ("topic: airvla/cmd_vel", "topic: cmd vel", "flight.topic"),
        ("cameras: {}", "cameras: {wirst: {topic: a}}", "'wirst'"),
        ("panda_joint7", "panda_joint8", "panda_joint7"),
        ("open: 0.04", "open: -0.04", "opposite direction"),
        ("flight:", "flight: [", "line"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, cause):
    assert old in GENERIC
    with pytest.raises(InputError, match=cause):
        load(tmp_path, GENERIC.replace(old, new))


@pytest.mark.parametrize(("content", "cause"), [("[" * 5000, "nested too deeply"), ("#" * 300_000, "larger than")])
def test_a_huge_config_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, content)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    def write():
        with atomic(path) as draft:
            draft.write_text("half of the new")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]
