import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from observations.scores import Counts, Curve, class_summary, mean_and_deviation


@given(st.integers(0, 999), st.sampled_from([1, 3, 1000]))
def test_pooled_scores_equal_scikit_learns(seed, fineness):
    rng = np.random.default_rng(seed)
    truth = rng.random((3, 60)) < np.array([[0], [0.2], [0.5]])
    scores, curve = np.round((truth + rng.normal(size=truth.shape)) * fineness), Curve()
    for pair in zip(scores, truth, strict=True):
        curve.add(*pair)
    truth, scores = truth.ravel(), scores.ravel()
    wanted = {
        name: getattr(metrics, f"{name}_score")(truth, scores > 0) for name in ("precision", "recall", "f1", "accuracy")
    }
    wanted |= {"auroc": metrics.roc_auc_score(truth, scores), "auprc": metrics.average_precision_score(truth, scores)}
    assert {name: curve.summary()[name] for name in wanted} == pytest.approx(wanted)
    assert curve.above(0) == Counts.of(scores > 0, truth)
    assert curve.above(curve.best_threshold).f1 == max(Counts.of(scores >= s, truth).f1 for s in scores)


def test_class_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    labels, scores = (rng.random(200) < 0.15).astype(int), rng.normal(size=(200, 2))
    summary = class_summary(scores, labels)
    assert summary["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, scores.argmax(1)))
    assert summary["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores[:, 1] - scores[:, 0]))
    assert summary["confusion"] == metrics.confusion_matrix(labels, scores.argmax(1)).tolist()


def test_mean_and_deviation():
    assert mean_and_deviation([{"f1": 1.0}, {"f1": 2.0}, {"f1": 3.0}]) == {"f1": {"mean": 2, "deviation": 1}}
