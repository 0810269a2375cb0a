"""Reading a report."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def words(self):
        """The text, with each run of white space as one space."""
        return " ".join(self.text.split())

    def of_class(self, name):
        return [attributes for _, attributes in self.tags if attributes.get("class") == name]

    def points(self, style):
        """The x and y of each point of the lines with this class."""
        lines = [one["points"] for one in self.of_class(style) if "points" in one]
        return [tuple(map(float, point.split(","))) for line in lines for point in line.split()]
