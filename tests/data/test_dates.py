import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

pytestmark = pytest.mark.filterwarnings("error")
TIMES = pd.Series(pd.date_range("2024-01-01 20:30", periods=30, freq="17h"))
Y = np.random.default_rng(2).normal(size=30)


@pytest.mark.parametrize(
    "layout",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%y %H:%M",
        "%Y/%m/%d %H:%M",
        "%d-%m-%Y %H:%M:%S.%f +0100",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y %H:%M",
        "%d%b%Y %H:%M",
        "%Y%m%dT%H%M%SZ",
        "%Y-%m-%dT%H:%M:%S.%f-05:00",
    ],
)
def test_text_gives_the_dates_that_it_was_made_from(layout):
    text, stamps = ({"y": Y, "t": t} for t in (TIMES.dt.strftime(layout), TIMES))
    assert_allclose(gk.glm("y ~ days(t)", text).params, gk.glm("y ~ days(t)", stamps).params)


def test_an_hour_is_the_clocks_in_a_frame_and_in_its_file(tmp_path):
    zoned = (TIMES + pd.Timedelta(days=60)).dt.tz_localize("America/New_York")  # across a change
    data = pd.DataFrame({"y": Y, "t": zoned})
    data.to_csv(tmp_path / "data.csv")
    objects = data.assign(t=pd.Series(map(pd.Timestamp, zoned.astype(str)), dtype=object))
    for rows in (data, tmp_path / "data.csv", objects):
        assert_allclose(gk.glm("y ~ hour(t)", rows).params[::-1], np.polyfit(TIMES.dt.hour, Y, 1))


def test_partitions_read_dates_as_the_whole_column_does():
    days = pd.Series(pd.date_range("2024-02-01", periods=30))
    data = pd.DataFrame({"y": Y, "t": days.dt.strftime("%d/%m/%Y").mask(days.index < 5)})
    lazy = dd.from_pandas(data, 6)
    fit = gk.glm("y ~ days(t)", lazy)
    assert_allclose(fit.params.iloc[1], np.polyfit(np.arange(5, 30), Y[5:], 1)[0])
    assert_allclose(fit.predict(lazy).compute(), fit.predict(data))
    both = pd.DataFrame({"y": Y[:4], "t": ["13/01/2024", "01/02/2024", "01/13/2024", "01/02/2024"]})
    for rows in (both, dd.from_pandas(both, 2)):
        with pytest.raises(gk.DataError, match="cannot be read as dates"):
            gk.glm("y ~ days(t)", rows)
