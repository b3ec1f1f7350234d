from datetime import date, datetime, timedelta
from pathlib import Path

import pytest

from plant_adapters.buildings.weather import Weather, read_weather

HOUR = 3600
TIMES = [datetime(2025, 7, 1) + timedelta(hours=h) for h in range(48)]
CELSIUS = [15 + h / 2 for h in range(48)]


def table(header="time,outdoor_c", stamp="%Y-%m-%d %H:%M", number=str, separator=","):
    rows = (f"{t:{stamp}}{separator}{number(c)}" for t, c in zip(TIMES, CELSIUS, strict=True))
    return "\n".join([header, *rows, ""])


def epw(days, per_hour=1):
    """Each row's temperature is its place in the file, in tenths."""
    stamps = [(*day, hour) for day in days for hour in range(1, 25) for _ in range(per_hour)]
    head = 'LOCATION,Zürich,-,CHE,IWEC,066600,47.4,8.6,1.0,413\nCOMMENTS 1,© 20 °C; "a" b\n'
    return head + "".join(
        f"{year},{month},{day},{hour},60,?9?9,{place / 10},1.0,80,97000\n"
        for place, (year, month, day, hour) in enumerate(stamps)
    )


def read(tmp_path, text, name="weather.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_weather(tmp_path / name)


def test_epw_with_mixed_years_hours_to_24_and_a_header_that_is_not_ascii(tmp_path):
    weather = read(tmp_path, epw([(1999, 1, 31), (1984, 2, 1)]), "site.EPW", "cp1252")
    assert weather.at(1 * HOUR) == 0.0
    assert weather.at(24 * HOUR) == pytest.approx(2.3)
    assert weather.at(24.5 * HOUR) == pytest.approx(2.35)
    assert weather.at(0) == weather.at(48 * HOUR) == pytest.approx(4.7)
    assert weather.starting(date(2001, 2, 1)).at(HOUR) == pytest.approx(2.4)


@pytest.mark.parametrize(
    "days",
    [[(2024, 2, 28), (2024, 2, 29)], [(1988, 2, 28), (1990, 3, 1)], [(1, 12, 31), (2, 1, 1)]],
)
def test_epw_days_follow_on_over_leap_days_and_new_year(tmp_path, days):
    assert read(tmp_path, epw(days), "a.epw").at(25 * HOUR) == pytest.approx(2.4)


def test_epw_with_four_rows_an_hour(tmp_path):
    assert read(tmp_path, epw([(2001, 1, 1)], 4), "a.epw").at(HOUR / 2) == pytest.approx(0.1)


def test_a_missing_epw_temperature_is_bridged(tmp_path):
    text = epw([(2001, 1, 1)]).replace("?9?9,0.5,", "?9?9,99.9,")
    assert read(tmp_path, text, "a.epw").at(6 * HOUR) == pytest.approx(0.5)


def test_epw_agrees_with_the_files_that_come_with_energyplus():
    dataset = pytest.importorskip("pyenergyplus.dataset", reason="needs the energyplus extra")
    path = Path(dataset.weather_files["usa_il_chicago"])
    row = next(line for line in path.read_text("cp1252").splitlines() if ",7,4,15," in line[:13])
    weather = read_weather(path).starting(date(2001, 7, 4))
    assert weather.at(15 * HOUR) == float(row.split(",")[6])


@pytest.mark.parametrize(
    "text",
    [
        table(),
        "\ufeffWeather log\n\n" + table().replace("\n", "\r\n\r\n"),
        table("Time;Temperature (°C)", "%d.%m.%Y %H:%M", lambda c: str(c).replace(".", ","), ";"),
        table("TIMESTAMP\tOAT [°F]", "%m/%d/%y %I:%M:%S %p", lambda c: c * 1.8 + 32, "\t"),
        table("time,outdoor_f", "%Y-%m-%dT%H:%M:%S+02:00", lambda c: c * 1.8 + 32),
        table("Date,Time,Dry bulb", "%d-%b-%Y,%H:%M"),
        table("time,temp\n,deg F", number=lambda c: c * 1.8 + 32) + "Mean,80\n",
        table("time,tempF", number=lambda c: c * 1.8 + 32),
        "time,temp\n" + "".join(f"{45839 + h / 24:.5f},{c}\n" for h, c in enumerate(CELSIUS)),
        table("date,hour,temp", "%Y/%m/%d,%H"),
        table().replace(",16.0\n", ",\n").replace(",20.5\n", ",NaN\n").replace(",30.0", ",-999"),
        "time,outdoor_c\n" + "\n".join(reversed(table().splitlines()[1:])),
        "hour,outdoor_c\n" + "".join(f"{h},{c}\n" for h, c in enumerate(CELSIUS)),
    ],
    ids=range(13),
)
def test_a_table_as_people_save_it(tmp_path, text):
    weather = read(tmp_path, text)
    assert [weather.at(h * HOUR) for h in range(48)] == pytest.approx(CELSIUS)
    assert weather.at(48.5 * HOUR) == pytest.approx(15.25)


def test_a_log_that_starts_in_the_afternoon_keeps_its_time_of_day(tmp_path):
    lines = table().splitlines()
    assert read(tmp_path, "\n".join([lines[0], *lines[15:]])).at(20 * HOUR) == 25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no header"),
        ("time,outdoor_c\n", "at least two rows"),
        ("outdoor_c\n1\n2\n", "has no column 'time'"),
        (table(number=lambda c: c * 1.8 + 32), "line 4: 60.8 is no outdoor .* outdoor_f"),
        (table().replace(",16.0", ",warm"), "line 4: .*'warm'"),
        (table().replace("07-01 03", "07-41 03"), "line 5: .* is no date"),
        (table().replace("07-02", "07-09"), "line 26: follows 169 hours"),
        (table(stamp="%Y-%m-%d"), "repeats an earlier time"),
        ("time,temp\n01/02/2025 00:00,5\n01/02/2025 01:00,6\n", "day or month first"),
    ],
    ids=range(9),
)
def test_a_bad_table_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"weather.csv.*{message}"):
        read(tmp_path, text)


def test_a_daily_swing_peaks_in_the_afternoon():
    weather = Weather.daily(28, 4)
    assert (weather.at(15 * HOUR), weather.at(27 * HOUR)) == pytest.approx((32, 24))
