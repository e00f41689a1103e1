"""A small forum with replies, as two files that a test can change between runs."""

from datetime import datetime, timedelta

from tests.support import Site, facts, write_csv

START = datetime(2024, 1, 1)
TITLES = [
    "How often are the map tiles rendered again?",
    "Which datum should my GPS receiver use?",
    "Importing a planet file into PostgreSQL is slow",
    "My new road does not show",
    "Tagging a bakery that also serves coffee",
    "The house that I drew yesterday is still invisible",
    "How do I delete my account?",
    "The footpath that I drew is still invisible",
]


def day(number):
    return START + timedelta(days=number)


def link(number):
    return f"https://forum.example/t/{number}"


class Threads(Site):
    """Question N is asked on day N, by the user `askerN`."""

    def __init__(self, url, titles=TITLES):
        super().__init__(url)
        self.questions, self.replies = {}, {}
        for title in titles:
            self.ask(title)

    def ask(self, title, **fields):
        number = max(self.questions, default=0) + 1
        row = {"id": number, "title": title, "body": "", "created_at": day(number), "category": ""}
        self.questions[number] = row | {"author": f"asker{number}", "url": link(number)} | fields
        return number

    def reply(self, question, body, **fields):
        """By a helper, an hour after the question."""
        number = max(self.replies, default=0) + 1
        row = {"id": number, "question_id": question, "body": body, "author": "helper"}
        self.replies[number] = row | {"created_at": day(question + 1 / 24), "accepted": 0} | fields
        return number

    def command(self, *flags):
        write_csv("questions.csv", list(self.questions.values()))
        if self.replies:
            flags = "--replies", write_csv("replies.csv", list(self.replies.values())), *flags
        return "run", "questions.csv", "--store", self.url, *flags

    def run(self, *flags):
        return facts(*self.command(*flags))

    def suggestions(self):
        """Each question's suggestions with their scores, best first."""
        found = {}
        query = "SELECT question_id, original_id, score FROM dedup_suggestions ORDER BY score DESC"
        for question, original, score in self.sql(query):
            found.setdefault(int(question), {})[int(original)] = score
        return found
