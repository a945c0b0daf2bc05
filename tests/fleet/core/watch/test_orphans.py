from tests.fleet.core.scene import Scene


def test_the_jobs_that_a_gone_instance_held_are_pending():
    scene = Scene()
    [label] = scene.working(1.0)
    gone = f"{scene.snapshot.label_prefix}0badf00d"
    scene.pending = 2
    scene.says = {"running": 8, "held_by": ((scene[label].name, 1), (gone, 3), ("another-fleets", 4))}

    scene.watch()

    assert (scene.snapshot.demand.pending, scene.snapshot.demand.running) == (5, 5)
