# annoshot stream crisislex data.event=colorado
# One event of CrisisLexT26, labelled with six information types. The Alberta floods if none is named.
data:
  corpus: crisislex
