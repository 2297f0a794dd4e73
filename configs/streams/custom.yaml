# annoshot stream custom data.path=FILE
# Any table with the columns text, label, and time or tweet_id.
data:
  corpus: custom
