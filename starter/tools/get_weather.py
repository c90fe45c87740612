# To report the real weather, call a service with httpx. If it needs a key, list that in the
# agent's `secrets`, put it in .env, and read it with vystak.secrets.get.
SAMPLES = {"tokyo": "sunny, 21 °C", "london": "light rain, 12 °C", "oslo": "snow, -3 °C"}


def get_weather(city: str) -> str:
    """Gives sample weather for a city, such as Tokyo."""
    if city.lower() not in SAMPLES:
        raise ValueError(f"There are samples only for {', '.join(SAMPLES).title()}.")
    return f"Sample weather for {city}: {SAMPLES[city.lower()]}"
