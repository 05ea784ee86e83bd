"""Projects points with projectaria_tools. It is run as a script, with JSON in and out."""

import json
import sys

NOT_INSTALLED = 77  # an exit status


def project(points, parameters=None, calibration=None):
    """Through one Fisheye624 lens, or by label through each camera of a calibration file."""
    try:
        import numpy as np
        from projectaria_tools.core import mps
        from projectaria_tools.core.calibration import CameraModelType, CameraProjection
    except ImportError:
        sys.exit(NOT_INSTALLED)

    points = np.array(points)
    if parameters:
        lens = CameraProjection(CameraModelType.FISHEYE624, np.array(parameters))
        return [lens.project(point).tolist() for point in points]
    return {
        camera.get_label(): [
            camera.project_no_checks(point).tolist()
            for point in (camera.get_transform_device_camera().inverse() @ points.T).T
        ]
        for camera in mps.read_online_calibration(calibration)[0].camera_calibs
    }


if __name__ == "__main__":
    print(json.dumps(project(**json.load(sys.stdin))))
