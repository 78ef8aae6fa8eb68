from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, response):
        assert response.status_code == 200, response.text
        self.samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]

    def __call__(self, metric, /, **labels):
        """The sum of the series that have these labels. None if there is none."""
        found = [s.value for s in self.samples if s.name == f"covey_{metric}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None


def scrape(deployment):
    return Scrape(deployment.http.get("/metrics"))
