import math
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

import marl
from marl.scenario.kinds.weather_format import WeatherFormatKeys
from marl.wiring import build_plant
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


def read(tmp_path, text, name="weather.csv", encoding="utf-8", **keys):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_weather(tmp_path / name, WeatherFormatKeys(**keys).format() if keys else None)


def hourly(weather, hours=48):
    return [weather.at(h * HOUR) for h in range(hours)]


def fahrenheit(celsius):
    return celsius * 1.8 + 32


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
        table("TIMESTAMP\tOAT [°F]", "%m/%d/%y %I:%M:%S %p", fahrenheit, "\t"),
        table("time,outdoor_f", "%Y-%m-%dT%H:%M:%S+02:00", fahrenheit),
        table("Date,Time,Dry bulb", "%d-%b-%Y,%H:%M"),
        table("time,temp\n,deg F", number=fahrenheit) + "Mean,80\n",
        table("time,tempF", number=fahrenheit),
        "time,temp\n" + "".join(f"{45839 + h / 24:.5f},{c}\n" for h, c in enumerate(CELSIUS)),
        table("date,hour,temp", "%Y/%m/%d,%H"),
        table().replace(",16.0\n", ",\n").replace(",20.5\n", ",NaN\n").replace(",30.0", ",-999"),
        "time,outdoor_c\n" + "\n".join(reversed(table().splitlines()[1:])),
        "hour,outdoor_c\n" + "".join(f"{h},{c}\n" for h, c in enumerate(CELSIUS)),
        table("time,Temp,Outside Temp", number=lambda c: f"22,{c}"),
        table("time,Temp (indoor),Temp (outdoor)", number=lambda c: f"22,{c}"),
        table("time,Temperature,OA-T,Outside Air (%)", number=lambda c: f"22,{c},30"),
        table("time,temp_c,temp_f,Dew point temp", number=lambda c: f"{c},{fahrenheit(c)},3"),
        table("time,temp_f (avg)", number=fahrenheit),
        table("time,outdoor_c (°C)"),
        table("dt,OutdoorTempF", number=fahrenheit),
        table("Timestamp,Building F OAT,OAT", number=lambda c: f"1,{c}"),
        table("Timestamp,OAT", "%d-%b-%y %I:%M:%S %p EDT", lambda c: f"{fahrenheit(c):.1f} °F"),
        table("All in °F\ntime,OAT", number=fahrenheit),
        table("time,t2m (K)", number=lambda c: c + 273.15),
        table("timestamp,year,month,day,hour,temp", "%Y-%m-%d %H:%M,%Y,%m,%d,%H"),
        table("Month,Day,Hour,Dry Bulb", "%m,%d,%H"),
        table("STATION,DATE,HourlyDryBulbTemperature,HourlyDewPointTemperature", "7,%FT%T"),
        table("DATE,TMP,DEW", "%FT%T", lambda c: f'"{10 * c:+05.0f},1","+0010,1"'),
        table("time(UTC),T2m", "%Y%m%d:%H%M") + "\nT2m: 2-m air temperature\nPVGIS 2001-2025\n",
        "dt,temp\n" + "".join(f"{1751328000 + HOUR * h},{c}\n" for h, c in enumerate(CELSIUS)),
    ],
    ids=range(30),
)
def test_a_table_as_people_save_it(tmp_path, text):
    weather = read(tmp_path, text)
    assert hourly(weather) == pytest.approx(CELSIUS)
    assert weather.at(48.5 * HOUR) == pytest.approx(15.25)


def test_a_log_that_starts_in_the_afternoon_keeps_its_time_of_day(tmp_path):
    lines = table().splitlines()
    assert read(tmp_path, "\n".join([lines[0], *lines[15:]])).at(20 * HOUR) == 25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no header"),
        ("time,outdoor_c\n", "at least two rows"),
        ("outdoor_c\n1\n2\n", "a column for dates and times"),
        (table(number=fahrenheit), "line 4: 60.8 is no outdoor .* unit"),
        (table().replace(",16.0", ",warm"), "line 4: .*'warm'"),
        (table().replace("07-01 03", "07-41 03"), "line 5: .* is no date"),
        (table().replace("07-02", "07-09"), "line 26: follows 169 hours"),
        (table(stamp="%Y-%m-%d"), "repeats an earlier time"),
        ("time,temp\n01/02/2025 00:00,5\n01/02/2025 01:00,6\n", "day or month first"),
        (table("time,Temp,Aussentemperatur"), "beside 'Aussentemperatur', it is not clear"),
        (table("time,Temperature,T_ext"), "beside 'T_ext', it is not clear"),
        (table("time,Temperature,CO2"), "beside 'CO2', it is not clear"),
        (table("time,OAT (north),OAT (south)"), "it is not clear that 'OAT .north.'"),
        (table("time,Temp (room)"), "no header with a column for the outdoor .*'Temp .room.'"),
        (table("DATE,HourlyDryBulbTemperature", number=round), "state the unit"),
        (table().replace("2025-07-02", "2026-07-02"), "follows 8761 hours"),
    ],
    ids=range(16),
)
def test_a_bad_table_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"weather.csv.*{message}"):
        read(tmp_path, text)


def test_a_scenario_names_its_columns_and_unit(tmp_path):
    text = table("Tag;Uhr;Innen;Außen", "%d.%m.%Y;%H:%M", lambda c: f"22;{fahrenheit(c)}", ";")
    keys = {"date": "Tag", "time": "uhr", "temperature": "Außen", "unit": "F"}
    assert hourly(read(tmp_path, text, **keys)) == pytest.approx(CELSIUS)
    with pytest.raises(ValueError, match="no single column 'Hof' among 'Tag', 'Uhr', 'Innen'"):
        read(tmp_path, text, **keys | {"temperature": "Hof"})
    one_day = "time,temp\n01/02/2025 00:00,5\n01/02/2025 01:00,6\n"
    assert read(tmp_path, one_day, day_first=True).first == datetime(2025, 2, 1)
    assert read(tmp_path, one_day.replace("time", "time (MM/DD/YYYY)")).first.month == 1


def true_c(hour):
    """A year of weather by the building's clock, warmest at 15:00."""
    return round(hour / 1000 + 5 * math.cos((hour - 15) * math.pi / 12), 2)


YEAR = [datetime(2001, 1, 1) + timedelta(hours=h) for h in range(8760)]
YEAR_OF_MONTH = (1993, 1988, 2002, 1977, 1977, 1996, 2004, 1981, 1999, 1990, 1985, 2000)


def test_a_tmy3_year_runs_on_through_months_from_different_years(tmp_path):
    head = '725300,"CHICAGO",IL,-6.0,41.983,-87.917,201\n'
    head += "Date (MM/DD/YYYY),Time (HH:MM),Dry-bulb (C),Dry-bulb source,Dew-point (C)\n"
    rows = (
        f"{t:%m/%d}/{YEAR_OF_MONTH[t.month - 1]},{t.hour + 1:02}:00,{true_c(h + 1)},A,-3\n"
        for h, t in enumerate(YEAR)
    )
    found = hourly(read(tmp_path, head + "".join(rows)), 8760)
    assert found[1:] == pytest.approx([true_c(h) for h in range(1, 8760)])


@pytest.mark.parametrize(("years", "zone"), [(YEAR_OF_MONTH, -7), ([2020] * 12, 0)])
def test_nsrdb_in_local_time_or_utc_and_without_its_leap_day(tmp_path, years, zone):
    head = f"Source,Time Zone,Local Time Zone,Temperature Units\nNSRDB,{zone},-7,c\n"
    head += "Year,Month,Day,Hour,Minute,Dew Point,Temperature\n"
    rows = (
        f"{years[t.month - 1]},{t.month},{t.day},{t.hour},0,1,{true_c(h - 7 - zone)}\n"
        for h, t in enumerate(YEAR)
    )
    weather = read(tmp_path, head + "".join(rows)).starting(date(2001, 3, 2))
    assert hourly(weather) == pytest.approx([true_c(60 * 24 + h) for h in range(48)])


@pytest.mark.parametrize("month_day", [(3, 8), (11, 1)])
@pytest.mark.parametrize(
    ("zone", "stamp", "keys"),
    [
        ("America/Chicago", "%FT%T%z", {}),
        ("America/Chicago", "%F %T %Z", {}),
        ("America/Chicago", "%F %T", {"time_zone": "america/chicago"}),
        ("UTC", "%FT%TZ", {"local_time_zone": "America/Chicago"}),
        ("UTC", "%F %T", {"time_zone": "UTC", "local_time_zone": "America/Chicago"}),
    ],
)
def test_time_runs_evenly_when_the_clocks_change(tmp_path, month_day, zone, stamp, keys):
    first = datetime(2025, *month_day, tzinfo=ZoneInfo("America/Chicago"))
    times = [first.astimezone(UTC) + timedelta(hours=h) for h in range(96)]
    rows = (f"{t.astimezone(ZoneInfo(zone)):{stamp}},{h / 4}\n" for h, t in enumerate(times))
    weather = read(tmp_path, "time,outdoor_c\n" + "".join(rows), **keys)
    assert hourly(weather, 96) == pytest.approx([h / 4 for h in range(96)])
    midnight = first + timedelta(days=2)
    assert weather.starting(midnight).at(0) == times.index(midnight) / 4


def test_utc_times_from_far_away_need_the_buildings_zone(tmp_path):
    def log(hours_behind):
        rows = (f"{t:%FT%T}Z,{true_c(h - hours_behind)}\n" for h, t in enumerate(YEAR[:240]))
        return "time,temp\n" + "".join(rows)

    assert read(tmp_path, log(0)).at(15 * HOUR) == true_c(15)
    with pytest.raises(ValueError, match=r"warmest at about 21:00.*local_time_zone"):
        read(tmp_path, log(6))
    weather = read(tmp_path, log(6), local_time_zone="America/Chicago")
    assert weather.starting(date(2001, 1, 1)).at(15 * HOUR) == true_c(15)


def test_a_daily_swing_peaks_in_the_afternoon():
    weather = Weather.daily(28, 4)
    assert (weather.at(15 * HOUR), weather.at(27 * HOUR)) == pytest.approx((32, 24))


def test_a_thermostat_scenario_hands_its_format_to_the_reader(tmp_path):
    (tmp_path / "log.csv").write_text(table("when,Hof", number=fahrenheit))
    keys = {"kind": "thermostat", "zones": 1, "weather": str(tmp_path / "log.csv"), "dt_s": HOUR}
    tables = {"plant": keys, "policy": {"feedforward": "outdoor_c"}}
    with pytest.raises(marl.InputError, match=r"plant.weather: .*weather_format"):
        build_plant(marl.load(tables))
    keys["weather_format"] = {"time": "when", "temperature": "Hof", "unit": "F"}
    plant = build_plant(marl.load(tables))
    column = plant.zones[0].observations.index("outdoor_c")
    assert plant.start(0).observation[0, column] == pytest.approx(15)
