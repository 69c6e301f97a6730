"""Every reader, on real files. The totals are plain sums of each file's rows. A new sample is one line."""

import pytest

from tests.support.corpus import CORPUS
from tests.support.readers import check_sample

SAMPLES = {
    "ascend/pt-2rank-text-level1/rank0*/*/kernel_details.csv": (191, 114_865_613),
    "ascend/csv-level0-7col/*.csv": (8, 1_000_850),
    "ascend/csv-310p-excerpt-transcribed/*.csv": (7, 341_978),
    "ascend/pt-qwen3-4rank/rank_0*/*/op_statistic.csv": (2448, 231_290_100),
    "ascend/910b-raw-add-torch/PROF_*": (2100, 5_779_319),
    "ascend/910b-raw-matmul-torch/*/*/task_time_*.csv": (700, 3_804_440),
    "ascend/910b-raw-matmul-torch/*/*/msprof_*.json": (700, 3_804_440),
    "ascend/910b-raw-div-level1-db-only/*/msprof_*.db": (510, 191_467_587),
    "chrome/kineto-2023-a100-alexnet-sync/*.gz": (98, 66_203_000),
    "chrome/kineto-2025-mi250-toy/*.gz": (16, 149_042),
    "chrome/onnxruntime-cpu-cnn/*.json": (80, 39_529_000),
    "mindspore/cpu-2.9.0-graph-lenet/*/*/cpu_op_detail_info_0.csv": (430, 121_803_352),
    "mindspore/gpu-2.2.14-int8-matmul/*/gpu_op_detail_info_0.csv": (330, 58_656_690),
    "onert/trace-0.1.0-resnet8/trace.chrome.json": (80, 26_112_000),
}


@pytest.mark.parametrize("pattern", SAMPLES)
def test_a_sample_renamed_and_cut_short(pattern, tmp_path):
    [sample] = CORPUS.glob(pattern)
    check_sample(sample, *SAMPLES[pattern], tmp_path)
